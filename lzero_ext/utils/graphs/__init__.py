"""Running a torch function as one graph: on small matrices, most of eager torch's time goes between operators."""
