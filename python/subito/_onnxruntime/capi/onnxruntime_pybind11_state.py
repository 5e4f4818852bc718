from subito import *
from subito.errors import *
