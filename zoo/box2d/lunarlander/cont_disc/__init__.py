"""The continuous lander, with its actions on a grid."""
