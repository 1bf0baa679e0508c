"""What a plugin implements, and what it is handed."""

from xaibench.contracts.analysis import Requirement, Verdict
from xaibench.contracts.case import shared_by, targets_of
from xaibench.contracts.component import Component, Parameters
from xaibench.contracts.cues import CueFinder, Encoder
from xaibench.contracts.gradients import (
    ClassOutput,
    backward_steps,
    class_gradient,
    require_gradient,
)
from xaibench.contracts.model import TrainingData
from xaibench.contracts.module import ACTIVATIONS, LogitModule, outline
from xaibench.contracts.network import Ending
from xaibench.contracts.outputs import (
    FirstPass,
    LastSquash,
    Place,
    Reader,
    chosen_place,
    describe_outputs,
    named_outputs,
)
from xaibench.contracts.photos import Photos, Progress
from xaibench.contracts.plan import AUTO_SIZES, Entry, Names, Plan, Split
from xaibench.contracts.predictor import Predictor
from xaibench.contracts.preprocessing import Channels, CropRounding, Mean, Resize, Size, Std
from xaibench.contracts.records import Index, PredictionRow, ResultRow
from xaibench.contracts.report_writer import ReportWriter
from xaibench.contracts.reporting import (
    LOW_RECALL,
    Cell,
    File,
    Gap,
    KeyFigure,
    NextStep,
    Output,
    PhotoFilter,
    Terms,
)
from xaibench.contracts.results import Comparison, Run
from xaibench.contracts.speed import FastPath, Traits, cpu_batch, slices
from xaibench.contracts.starting import SpecRequest, StartingSpec
from xaibench.contracts.task import Decision, Measure, Prediction, Question, Target
from xaibench.contracts.workers import Worker, Workers
from xaibench.sources.loading import Factory
