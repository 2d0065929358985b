"""universal-portfolios in its own environment: python universal_portfolios.py PRICES.npy ALGORITHM

Prints the seconds that one run took, without imports or reading, and the final wealth.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from universal import algos

prices, algorithm = pd.DataFrame(np.load(sys.argv[1])), getattr(algos, sys.argv[2])()
started = time.perf_counter()
wealth = algorithm.run(prices, log_progress=False).total_wealth
print(json.dumps({"seconds": time.perf_counter() - started, "wealth": wealth}))
