from ..aten.hollow import AtenHollow as AtenHollow
