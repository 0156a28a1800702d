# format_version: 3
seed: 0
exp_name: run
max_env_step: 300
max_train_iter:
env:
  type: multi_speaker_listener
  env_id: multi_speaker_listener
  act_scale: true
  continuous:
  manually_discretization: false
  each_dim_disc_size: 4
  rew_clip: false
  reward_floor: -10.0
  max_episode_steps:
  collect_max_episode_steps: 108000
  eval_max_episode_steps: 108000
  collector_env_num: 4
  evaluator_env_num: 2
  n_evaluator_episode: 2
  n_test_episode: 2
  stop_value:
  save_replay_gif: false
  replay_path_gif:
  replay_path:
  manager:
    type: vector
    step_timeout: 60.0
  pairs: 1
policy:
  type: maac
  eval_freq: 1500
  num_threads: 1
  device: cpu
  use_second_core: true
  frame_stack_num: 2
  action_repeat: 1
  hidden_size: 4
  num_heads: 2
  share_weights: false
  attention: learned
  discount_factor: 0.9
  entropy_weight: 0.01
  learning_rate: 0.002
  weight_decay: 0.0001
  target_update_theta: 0.01
  batch_size: 8
  replay_buffer_size: 1000
  replay_ratio: 0.04
  random_collect_steps: 100
ray:
  collectors: 0
  address:
  decisions_per_batch: 4
