"""Estimators in scikit-learn's form."""

from nichelink.models._auto import Auto
from nichelink.models._bart import BART
from nichelink.models._bglmm import BGLMM
from nichelink.models._cox import Cox
from nichelink.models._forest import RandomForest
from nichelink.models._gpboost import GPBoost
from nichelink.models._lightgbm import LightGBM
from nichelink.models._linear import Linear
from nichelink.models._opls import OPLS, OPLSDA
from nichelink.models._xgboost import XGBoost

__all__ = ["BART", "BGLMM", "OPLS", "OPLSDA", "Auto", "Cox", "GPBoost", "LightGBM", "Linear", "RandomForest", "XGBoost"]
