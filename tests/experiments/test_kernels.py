from experiments.benchmarks import kernels

HLO = """
%fused (x: f32[2]) -> f32[2] {
  ROOT %n = f32[2]{0} negate(%x)
}
%inner (x: f32[2]) -> f32[2] {
  ROOT %a = f32[2]{0} fusion(%x), kind=kLoop, calls=%fused
}
%test (x: f32[2]) -> pred[] {
  ROOT %c = pred[] compare(%x, %x), direction=LT
}
%level (x: f32[2]) -> (f32[2]) {
  %x = f32[2]{0} parameter(0)
  %s = (f32[2]{0}, s32[2]{0}) sort(%x), to_apply=%test
  %w = f32[2]{0} while(%x), condition=%test, body=%inner
  ROOT %t = (f32[2]{0}) tuple(%w)
}
ENTRY %main (x: f32[2]) -> f32[2] {
  %b = f32[2]{0} fusion(%x), kind=kLoop, calls=%fused
  ROOT %l = f32[2]{0} while(%b), condition=%test, body=%level
}
"""


def test_a_level_counts_its_launches_and_those_of_its_inner_loops_once():
    program = kernels._parse_program(HLO)
    (level,) = program.loops
    assert (program.kernel_count, level.kernel_count, level.branch_count) == (3, 2, 1)


def test_a_target_without_the_kernels_suite_is_rejected(plbs):
    error = plbs.run("benchmark", "--target_config=h100.txtpb", status=1).err
    assert "--target_config requires --suites=kernels" in error
