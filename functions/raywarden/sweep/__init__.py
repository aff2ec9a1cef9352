"""Finding what is out of line, whatever events were lost.

`observe` keeps an outline of each object current, `decide` judges them, and `pace` says which of
its revisits to send now.
"""
