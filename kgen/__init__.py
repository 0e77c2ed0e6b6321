"""kgen: a GPU kernel compiler."""
