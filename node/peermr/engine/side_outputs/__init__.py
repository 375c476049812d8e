"""What a task adds to the output beside its part: emitted pairs, files, and further parts.

Only a task that stages a part stages these, and its receipt names them all. A map that feeds the
shuffle attaches its own to the reducers' input instead. So they are lost, made again and published
by the very rules that hold for parts.
"""
