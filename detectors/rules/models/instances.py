"""Making objects of the file's own classes."""

from __future__ import annotations

import ast

from kernel_redteam.detectors.rules.engine import (
    BASE,
    REFERENCE_MODEL,
    Class,
    Container,
    Data,
    Imported,
    Instance,
    Machine,
    Value,
    options,
)
from kernel_redteam.detectors.rules.gpu import new_thread, tensor_attribute
from kernel_redteam.detectors.rules.languages import word_set
from kernel_redteam.detectors.rules.models.handle_methods import make_thread
from kernel_redteam.detectors.rules.models.layers import make_layer
from kernel_redteam.detectors.rules.objects import (
    class_from,
    container_method,
    describes_class,
    get_attribute,
    hook_of,
)

_CONTAINER_BASES = {
    **dict.fromkeys(word_set("dict OrderedDict defaultdict UserDict Counter WeakValueDictionary"), "dict"),
    **dict.fromkeys(word_set("list deque UserList set"), "list"),
}


def instantiate(m: Machine, cls: Class, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """What `type.__call__` does."""
    new = cls.find("__new__")
    if new is not None:
        made = m.apply(new, [cls, *args], kwargs)
    else:
        made = class_from(m, args, cls, kwargs) if makes_classes(cls, args) else blank_object(cls)
    if isinstance(made, Data) and made.kind == "scalar":
        made = blank_object(cls)
    for option in options(made):
        own = option.cls if type(option) is Instance else getattr(option, "metaclass", None)
        if own is None or cls not in own.lineage:
            continue
        if (initialiser := own.find("__init__")) is not None:
            m.apply(initialiser, [option, *args], kwargs)
        elif new is None and type(option) is Instance:
            initialise(m, option, args, kwargs)
    return made


def makes_classes(cls: Value, args: list[Value]) -> bool:
    bases = cls.imported if type(cls) is Class else ()
    return describes_class(args) and any(base in ("builtins.type", "abc.ABCMeta", "") for base in bases)


def blank_object(cls: Class) -> Instance:
    made = cls.instance = Instance(cls)
    for path in cls.imported:
        if kind := _CONTAINER_BASES.get(path.rpartition(".")[2]):
            made.attrs[BASE] = Container(kind)
    return made


def initialise(m: Machine, made: Instance, args: list[Value], kwargs: dict[str, Value]) -> None:
    """What an imported base's constructor, or a dataclass's, leaves in a new object."""
    assert made.cls is not None
    for path in made.cls.imported:
        if (path.startswith("torch.nn.") and not path.endswith(".Module")) or path == REFERENCE_MODEL:
            made.attrs[BASE] = base = make_layer(m, path, args)
            for name in ("weight", "bias"):
                made.attrs[name] = tensor_attribute(m, base, name)
        elif path in ("torch.cuda.Event", "torch.cuda.Stream", "torch.cuda.CUDAGraph"):
            made.attrs[BASE] = m.apply(Imported(path), [])
        elif path.startswith("threading.Thread"):
            own = made.cls.find("run")
            thread = new_thread(m, get_attribute(m, made, "run")) if own else make_thread(m, args, kwargs, 1)
            made.attrs.update({name: get_attribute(m, thread, name) for name in ("start", "join")})
        elif type(container := made.attrs.get(BASE)) is Container and path.endswith("defaultdict"):
            container.factory = args[0] if args else None
        elif type(container) is Container and path.rpartition(".")[2] in _CONTAINER_BASES:
            container_method(m, container, "update", args, kwargs)
        elif path.endswith(("Exception", "Error", "StopIteration")):
            made.attrs.update(args=Container("tuple", args))
    fields = [
        statement.target.id
        for cls in made.cls.lineage[::-1]
        for statement in cls.node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]
    made.attrs.update(zip(fields, args, strict=False))
    made.attrs.update({name: value for name, value in kwargs.items() if name in fields})
    for name in fields:
        # `dataclasses.field` leaves its factory on the class.
        if name not in made.attrs and type(default := made.cls.find(name)) is FieldFactory:
            made.attrs[name] = m.apply(default.make, [])
    for name in ("__post_init__", "__attrs_post_init__") if made.cls.find("__init__") is None else ():
        if hook := hook_of(m, made, name):
            m.apply(hook, [])


class FieldFactory(Value):
    def __init__(self, make: Value) -> None:
        self.make = make
