"""Games of lines of stones, for two players."""
