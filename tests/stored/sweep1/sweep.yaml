experiment: CartPole-v1
exp_name: sweep
rungs: 2
parallel: 1
fixed:
  max_env_step: 160
  env: {collector_env_num: 2, n_test_episode: 2, n_evaluator_episode: 2, max_episode_steps: 10}
  policy:
    batch_size: 8
    num_simulations: 2
    model: {hidden_size: 8, latent_state_dim: 4}
search:
  policy.learning_rate: [1e-2, 1e-3]
