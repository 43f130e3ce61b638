"""Moved to app.one_off_calls. This module goes once its last importer has followed."""

from tokenfloor.app.one_off_calls import check_on_the_bucket, rubrics_to_check

__all__ = ["check_on_the_bucket", "rubrics_to_check"]
