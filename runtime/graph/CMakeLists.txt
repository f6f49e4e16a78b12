fusenorm_layer(graph USES graph_ops SOURCES executor.cc fusion.cc graph.cc memory_plan.cc)
