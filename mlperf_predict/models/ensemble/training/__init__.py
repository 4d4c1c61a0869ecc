"""All that makes an ensemble. It needs torch and SciPy, which predicting does not."""
