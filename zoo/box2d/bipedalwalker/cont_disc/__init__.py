"""The walker, with its actions on a grid."""
