# format_version: 1
seed: 0
exp_name: runs/pendulum
max_env_step: 2400
env:
  type: gymnasium
  env_id: Pendulum-v1
  act_scale: true
  rew_clip: false
  reward_floor: -10.0
  max_episode_steps:
  collect_max_episode_steps: 108000
  eval_max_episode_steps: 108000
  collector_env_num: 16
  evaluator_env_num: 20
  n_evaluator_episode: 5
  n_test_episode: 2
  stop_value:
  save_replay_gif: false
  replay_path_gif:
  replay_path:
  manager:
    type: base
policy:
  model:
    latent_state_dim: 4
    hidden_size: 8
    num_of_sampled_actions: 9
    value_bins: 11
    value_limit: 1000.0
  num_simulations: 6
  max_num_considered_actions: 4
  c_visit: 50.0
  c_scale: 0.1
  estimate_visits: 1.0
  eval_sigma: 0.3
  discount_factor: 0.98
  action_repeat: 2
  type: sampled_gumbel_muzero
  device: cpu
  num_threads: 1
  random_collect_steps: 2000
  initial_sigma: 0.5
  final_sigma: 0.35
  exploration_reach: 1.3
  initial_reward_floor:
  decay_steps: 15000
  replay_buffer_size: 500000
  replay_ratio: 0.25
  batch_size: 128
  num_unroll_steps: 2
  reanalyze_ratio: 0.5
  td_lambda: 0.9
  target_noise: 0.2
  target_update_theta: 0.05
  average_update_theta: 0.5
  imitation_weight: 0.1
  learning_rate: 0.0025
  final_learning_rate_share: 0.1
  weight_decay: 0.01
  grad_clip_value: 10.0
  value_loss_weight: 1.0
  reward_loss_weight: 1.0
  policy_loss_weight: 1.0
  ssl_loss_weight: 5.0
  decoder_loss_weight: 5.0
  eval_freq: 1250
