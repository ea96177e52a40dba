from .loading import load as load
from .parser import Parser as Parser
from .photographs import parse as parse
from .zoo import ModelEntry as ModelEntry
from .zoo import list_models as list_models
