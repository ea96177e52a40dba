from .loading import load as load
from .parser import Parser as Parser
