# Networks in log space that scale as programs do.
name: ensemble
