"""QL, CRM and HRM, on tables or on the DQN and TD3 of DI-engine."""
