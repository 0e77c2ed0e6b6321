"""`kgen bench`: checks kernels at real sizes on a GPU, and times them beside their peers."""
