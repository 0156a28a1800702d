"""Two lanes of traffic, to be driven through without a crash."""
