import sys

from subito import _installed

__path__ += _installed.folders("transformers")
# Its modules import each other by their bare names.
sys.path += _installed.folders("transformers")
