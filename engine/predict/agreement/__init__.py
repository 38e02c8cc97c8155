"""`--agreement`: a cascade of cheap stages, certified against exact scoring on a sample of each input.

It builds on the exact predictor, which knows nothing of it. Importing it loads SciPy.
"""

from engine.predict.agreement.beliefs import Head
from engine.predict.agreement.bounds import RISK, Comparison, lower_bound
from engine.predict.agreement.certifying import Certificate, certify
from engine.predict.agreement.predictor import CascadePredictor
from engine.predict.agreement.sample_scorer import SampleScorer
from engine.predict.agreement.stages import Stages
