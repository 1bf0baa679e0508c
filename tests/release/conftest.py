from economies import *  # noqa: F403
