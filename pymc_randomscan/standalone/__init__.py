"""Run chains without `pm.sample`: on an executor, or keeping only averages."""
