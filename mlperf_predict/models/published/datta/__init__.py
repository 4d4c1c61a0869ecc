"""The models of Kaushik Datta, "Modelling Network Performance on the IBM SP RS/6000" (2004).

The variables keep his letters: n nodes, p processes a node, t threads a process, m the message size in MB.
"""
