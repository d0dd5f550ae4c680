"""`coupling`: a burn-in estimated from the times at which coupled chains meet."""
