"""Array code over a batch, which NumPy runs and JAX traces from one source.

The datasets lie on the last axis of every array: a number is `(datasets,)`, a vector of parameters
`(parameters, datasets)`, the observations `(points, datasets)`. What all the datasets share has a
last axis of one. Broadcasting then makes a formula for one dataset right for the batch.
"""
