# format_version: 3
seed: 0
exp_name: format3-hrm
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
  type: hrm
  eval_freq: 10000
  num_threads: 1
  discount_factor: 0.9
  use_shaping: false
  shaping_discount: 0.9
  r_max: 1.0
  r_min: 0.0
  use_self_loops: false
  learning_rate: 0.5
  epsilon: 0.1
  initial_value: 2.0
  max_observations: 100000
