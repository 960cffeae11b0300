"""Everything below the API. Any name here may change in any release."""
