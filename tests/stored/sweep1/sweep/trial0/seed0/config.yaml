# format_version: 3
seed: 0
exp_name: sweep/trial0/seed0
max_env_step: 80
max_train_iter:
env:
  type: gymnasium
  env_id: CartPole-v1
  act_scale: true
  continuous:
  manually_discretization: false
  each_dim_disc_size: 4
  rew_clip: false
  reward_floor: -10.0
  max_episode_steps: 10
  collect_max_episode_steps: 108000
  eval_max_episode_steps: 108000
  collector_env_num: 2
  evaluator_env_num: 20
  n_evaluator_episode: 2
  n_test_episode: 2
  stop_value: 475.0
  save_replay_gif: false
  replay_path_gif:
  replay_path:
  manager:
    type: base
    step_timeout: 60.0
policy:
  type: gumbel_muzero
  model:
    model_type:
    frame_stack_num: 1
    latent_state_dim: 4
    hidden_size: 8
    num_encoder_layers: 1
    num_channels: 32
    num_res_blocks: 1
    patch_size: 1
    downsample:
    norm_type: LN
    res_connection_in_dynamics: true
    policy_head_hidden_channels:
    value_head_hidden_channels:
    reward_head_hidden_channels:
    lstm_hidden_size: 64
    chance_space_size: 4
    num_of_sampled_actions: 9
    sigma_type: fixed
    value_head: action
    value_bins: 41
    value_limit:
    reward_unit:
  num_simulations: 2
  eval_num_simulations:
  max_search_depth: 32
  max_num_considered_actions: 4
  c_visit: 50.0
  c_scale: 0.1
  pb_c_init: 1.25
  pb_c_base: 19652.0
  estimate_visits: 1.0
  eval_sigma: 0.3
  discount_factor: 0.98
  action_repeat: 1
  lstm_horizon_len: 2
  model_path:
  device: cpu
  num_threads: 1
  use_second_core: false
  random_collect_steps: 32
  random_collect_episode_num: 0
  longest_random_hold: 10
  eps:
    eps_greedy_exploration_in_collect: true
    type: linear
    start: 0.3
    end: 0.01
    decay: 80
  root_dirichlet_alpha: 0.3
  root_noise_weight: 0.25
  fixed_temperature_value: 1.0
  manual_temperature_decay: false
  threshold_training_steps_for_final_temperature: 100000
  collect_with_pure_policy: false
  initial_sigma: 0.5
  final_sigma: 0.35
  exploration_reach: 1.3
  exploration_bonus: 0.0
  initial_reward_floor:
  decay_steps: 160
  replay_buffer_size: 500000
  replay_ratio: 0.25
  update_per_collect:
  n_episode: 8
  rescale_freq: 100
  remove_background: false
  use_augmentation: false
  augmentation_shift: 4
  use_symmetries: false
  use_counterfactuals: false
  use_priority: false
  priority_prob_alpha: 0.6
  priority_prob_beta: 0.4
  batch_size: 8
  num_unroll_steps: 2
  reanalyze_ratio: 0.5
  reanalyze_noise: false
  buffer_reanalyze_freq: 0.0
  reanalyze_partition: 1.0
  reuse_search: true
  td_steps: 1
  td_lambda: 0.9
  ignore_done: false
  use_ture_chance_label_in_chance_encoder: false
  target_noise: 0.2
  target_update_theta: 0.2
  target_update_freq:
  average_update_theta: 0.25
  imitation_weight: 0.0
  policy_smoothing: 0.02
  optim_type: AdamW
  momentum: 0.9
  learning_rate: 0.01
  lr_schedule: cosine
  threshold_training_steps_for_final_lr:
  final_learning_rate_share: 0.1
  weight_decay: 0.01
  grad_clip_value: 10.0
  value_loss_weight: 1.0
  reward_loss_weight: 1.0
  policy_loss_weight: 1.0
  policy_entropy_weight: 0.0
  ssl_loss_weight: 5.0
  decoder_loss_weight: 5.0
  commitment_loss_weight: 0.1
  eval_freq: 1250
ray:
  collectors: 0
  address:
  decisions_per_batch: 4
