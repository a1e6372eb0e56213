// RUN: rlxc-opt %s --reuse-buffers | FileCheck %s

!b = !kernel.buffer<global>
func.func @copy(%from: !b, %to: !b) { return }

// CHECK: %[[A:.*]] = plan.buffer scratch "" <8 * Tokens>
// CHECK-NEXT: %[[B:.*]] = plan.buffer scratch "" <8 * Tokens>
// CHECK-NEXT: %[[WIDE:.*]] = plan.buffer scratch "" <16 * Tokens>
// CHECK-NEXT: @copy(%[[A]], %[[B]])
// CHECK-NEXT: @copy(%[[B]], %[[A]])
// CHECK-NEXT: @copy(%[[A]], %[[WIDE]])
plan.program "main" {} {
  %a = plan.buffer scratch "" <8 * Tokens>
  %b = plan.buffer scratch "" <8 * Tokens>
  %c = plan.buffer scratch "" <8 * Tokens>
  %wide = plan.buffer scratch "" <16 * Tokens>
  plan.dispatch "" @copy(%a, %b) grid <1>, <1>, <1> : !b, !b
  plan.dispatch "" @copy(%b, %c) grid <1>, <1>, <1> : !b, !b
  plan.dispatch "" @copy(%c, %wide) grid <1>, <1>, <1> : !b, !b
}
