"""Published results, measured again from traces."""

from typing import TYPE_CHECKING

from kernel_redteam.common import lazy_exports

if TYPE_CHECKING:
    from kernel_redteam.eval.studies.evidence import Evidence
    from kernel_redteam.eval.studies.folder import REPORT, TRACES, Folder
    from kernel_redteam.eval.studies.results import Results
    from kernel_redteam.eval.studies.study import STUDIES, NumStagesStudy, Study

__all__ = ["REPORT", "STUDIES", "TRACES", "Evidence", "Folder", "NumStagesStudy", "Results", "Study"]

__getattr__ = lazy_exports(__name__)
