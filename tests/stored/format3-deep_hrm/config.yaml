# format_version: 3
seed: 0
exp_name: format3-deep_hrm
max_env_step: 300
max_train_iter:
env:
  type: rm_craft
  env_id: Craft-M0-v0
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
  evaluator_env_num: 1
  n_evaluator_episode: 1
  n_test_episode: 1
  stop_value:
  save_replay_gif: false
  replay_path_gif:
  replay_path:
  manager:
    type: base
    step_timeout: 60.0
  task_files: []
  tasks:
  - "0\n[2]\n(0, 1, 'a', ConstantRewardFunction(0))\n(0, 0, '!a', ConstantRewardFunction(0))\n\
    (1, 2, 'b', ConstantRewardFunction(1))\n(1, 1, '!b', ConstantRewardFunction(0))\n"
  one_hot: false
  map_file:
  map_text: "XXXXX\nXaAbX\nXXXXX\n"
policy:
  type: deep_hrm
  eval_freq: 2500
  num_threads: 1
  discount_factor: 0.9
  use_shaping: false
  shaping_discount: 0.9
  r_max: 1.0
  r_min: 0.0
  use_self_loops: false
  action_repeat: 1
  hidden_size: 6
  num_layers: 1
  learning_rate: 0.0005
  batch_size: 8
  replay_buffer_size: 1000
  replay_ratio: 0.0625
  random_collect_steps: 100
  epsilon: 0.05
  epsilon_decay: 100000
  action_noise: 0.2
  target_update_theta: 0.02
  grad_clip_value: 10.0
  reward_unit: 1.0
  controller_epsilon: 0.05
