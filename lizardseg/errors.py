"""Every error that a user can cause. A message is one line naming the file, the value and the remedy."""


class LizardsegError(Exception):
    """The root of all errors that are the input's fault rather than a bug."""


class ConfigError(LizardsegError):
    """An option or a config value is not valid."""


class ImageError(LizardsegError):
    """A picture or mosaic is missing, damaged or of a kind that cannot be used."""


class LabelError(LizardsegError):
    """Labels are missing, damaged or ambiguous."""


class ModelError(LizardsegError):
    """A model folder is missing, incomplete or does not suit the job."""


class OutputError(LizardsegError):
    """An output cannot be written without harming something that is already there."""


class ResultsError(LizardsegError):
    """A results folder is missing, incomplete or damaged."""
