"""Puts bundles on boards, keeps their versions, and drives their runner."""
