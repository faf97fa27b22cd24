"""Every error that a user can cause. A message is one line naming the file, the value and the remedy."""


class LizardsegError(Exception):
    """The root of all errors that are the input's fault rather than a bug."""

    exit_status = 2  # refused, and nothing changed
    code = "refused"  # what `--json` calls it; scripts rely on these


class IncompleteError(LizardsegError):
    """A job was done only in part. What was done is kept."""

    exit_status = 1
    code = "incomplete"


class TrainingError(IncompleteError):
    """A training ran to its end, but the model learned nothing. Its folder is kept, and `count` refuses it."""


class ConfigError(LizardsegError):
    """An option or a config value is not valid."""

    code = "usage"


class OverlapError(ConfigError):
    """Inputs overlap in a way that would count animals twice, so there is no total."""

    code = "overlap"


class RevisitError(OverlapError):
    """Inputs show the same ground at different times, so they are not one survey."""


class ImageError(LizardsegError):
    """A picture or mosaic is missing, damaged or of a kind that cannot be used."""

    code = "image"


class RemoteError(ImageError):
    """An object on a server is out of reach, is refused, or changed while it was being read."""


class LabelError(LizardsegError):
    """Labels are missing, damaged or ambiguous."""

    code = "labels"


class ModelError(LizardsegError):
    """A model folder is missing, incomplete or does not suit the job."""

    code = "model"


class OutputError(LizardsegError):
    """An output cannot be written without harming something that is already there."""

    code = "output"


class WriteError(OutputError):
    """Writing failed in the middle of a job, which can be resumed."""

    exit_status = 1
    code = "write"


class ResultsError(LizardsegError):
    """A results folder is missing, incomplete or damaged."""

    code = "results"


class LaterFormatError(ResultsError):
    """A results folder was written by a later release."""


def check_options(threshold: float | None = None, gsd_mm: float | None = None) -> None:
    """Raise ConfigError unless each of these options, which several commands take, is None or in range."""
    if threshold is not None and not 0 < threshold <= 1:
        raise ConfigError(f"--threshold must be above 0 and at most 1, not {threshold}")
    if gsd_mm is not None and not 0 < gsd_mm < float("inf"):
        raise ConfigError(f"--gsd-mm must be a positive number of millimetres, not {gsd_mm}")
