"""Moved: import these from their new homes."""

from pp_scope.features.kinds import to_pandas as to_pandas
from pp_scope.features.schema import TEXT as TEXT
from pp_scope.features.schema import Inputs as Inputs
from pp_scope.features.schema import as_inputs as as_inputs
from pp_scope.features.schema import as_text as as_text
from pp_scope.features.schema import as_texts as as_texts
from pp_scope.features.schema import has_named_columns as has_named_columns
from pp_scope.features.schema import reusable as reusable
from pp_scope.features.schema import take as take
