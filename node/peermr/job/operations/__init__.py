"""A dataset's operations as data, and the job that is made of them."""
