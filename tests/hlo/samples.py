"""Modules that several tests use."""

LOOP = """HloModule loop, is_scheduled=true, input_output_alias={ {0}: (0, {}, may-alias) }, entry_computation_layout={(f32[2,3]{1,0}, s32[])->(f32[2,3]{1,0}, f32[6]{0}, s32[2]{0})}

FileNames
1 "net.py"

FunctionNames
1 "forward"

FileLocations
1 {file_name_id=1 function_name_id=1 line=12 end_line=12 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

%best (a: f32[], i: s32[], b: f32[], j: s32[]) -> (f32[], s32[]) {
  %a = f32[] parameter(0)
  %i = s32[] parameter(1)
  %b = f32[] parameter(2)
  %j = s32[] parameter(3)
  %wins = pred[] compare(f32[] %a, f32[] %b), direction=GE
  %value = f32[] select(%wins, %a, %b)
  %index = s32[] select(%wins, %i, %j)
  ROOT %pair = (f32[], s32[]) tuple(%value, %index)
}

%more (state: (s32[], f32[2,3])) -> pred[] {
  %state = (s32[], f32[2,3]{1,0}) parameter(0)
  %n = s32[] get-tuple-element(%state), index=0
  %limit = s32[] constant(3)
  ROOT %less = pred[] compare(%n, %limit), direction=LT
}

%turn (state: (s32[], f32[2,3])) -> (s32[], f32[2,3]) {
  %state = (s32[], f32[2,3]{1,0}) parameter(0)
  %n = s32[] get-tuple-element(%state), index=0
  %x = f32[2,3]{1,0} get-tuple-element(%state), index=1
  %one = s32[] constant(1)
  %next = s32[] add(%n, %one)
  %twice = f32[2,3]{1,0} add(%x, %x)
  ROOT %new = (s32[], f32[2,3]{1,0}) tuple(%next, %twice)
}

%fused (p: f32[2,3]) -> f32[2,3] {
  %p = f32[2,3]{1,0} parameter(0)
  ROOT %sine = f32[2,3]{1,0} sine(%p)
}

ENTRY %main (x: f32[2,3], start: s32[]) -> (f32[2,3], f32[6], s32[2]) {
  %x = f32[2,3]{1,0} parameter(0), sharding={replicated}
  %start = s32[] parameter(1)
  %weights = f32[2,3]{1,0} constant({ { 0.1, -2, 3e-05 }, /*i0=1*/ { 4, 5, -0 } })
  %scaled = f32[2,3]{1,0} multiply(f32[2,3]{1,0} %x, f32[2,3]{1,0} %weights), metadata={op_name="jit(f)/jit(main)/block/dense[a=b/c]/mul" stack_frame_id=1}
  %first = (s32[], f32[2,3]{1,0}) tuple(%start, %scaled)
  %last = (s32[], f32[2,3]{1,0}) while(%first), condition=%more, body=%turn, backend_config={"known_trip_count":{"n":"3"}}
  %grown = f32[2,3]{1,0} get-tuple-element(%last), index=1
  %wave = f32[2,3]{1,0} fusion(%grown), kind=kLoop, calls=%fused, control-predecessors={%scaled, %last}
  %columns = f32[2,3]{0,1} copy(%wave)
  %flat = f32[6]{0} bitcast(%columns)
  %places = s32[2,3]{1,0} iota(), iota_dimension=1
  %low = f32[] constant(-inf)
  %none = s32[] constant(-1)
  %top = (f32[2]{0}, s32[2]{0}) reduce(%wave, %places, %low, %none), dimensions={1}, to_apply=%best
  %where = s32[2]{0} get-tuple-element(%top), index=1
  ROOT %all = (f32[2,3]{1,0}, f32[6]{0}, /*index=2*/s32[2]{0}) tuple(%wave, %flat, %where)
}
"""  # noqa: E501

BOUNDED = """HloModule bounded

plus {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}

ENTRY main {
  x = f32[4,2] parameter(0)
  table = f32[4,2] constant({{1, 2}, {3, 4}, {5, 6}, {7, 8}})
  three = s32[] constant(3)
  rows = f32[<=4,2] set-dimension-size(table, three), dimensions={0}
  mixed = f32[<=4,2] multiply(rows, x)
  flat = f32[<=8] reshape(mixed)
  pairs = f32[<=4,2] reshape(flat), inferred_dimension=0
  steps = f32[<=4,2] iota(), iota_dimension=0
  shifted = f32[<=4,2] add(pairs, steps)
  zero = f32[] constant(0)
  sums = f32[2] reduce(shifted, zero), dimensions={0}, to_apply=plus
  ROOT sorted = (f32[2], f32[<=8]) tuple(sums, flat)
}
"""


def module(*lines, before=""):
    return f"HloModule m\n{before}\nENTRY main {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
