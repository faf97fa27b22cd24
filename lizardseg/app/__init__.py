"""The application behind `label` and `review`: one page, from imagery to an estimate."""
