"""TicTacToe for an agent that is not told the rules."""
