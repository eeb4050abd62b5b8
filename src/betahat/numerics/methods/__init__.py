"""What is built on the one solver: least norm, ridge, positive fits, subsets and two stages."""
