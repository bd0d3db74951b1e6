"""`organic_fast.plots`, under the name that the manual of release 0.2.0 gives it."""

from ...plots import *  # noqa: F403
