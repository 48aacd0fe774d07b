"""Models and log-likelihoods, from text or Python functions, as one kind of program."""
