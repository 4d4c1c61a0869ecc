"""Tables, figures, the HTML page and TensorBoard."""
