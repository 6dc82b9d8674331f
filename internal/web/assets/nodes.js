// What the pages say of a node's usage.
import { count, percent, share } from "./format.js";

export function stateOf(node) {
  if (node.liveness !== "alive" || !node.unschedulable) return node.liveness;
  return { Draining: "draining", Drained: "drained", Expired: "drain expired" }[node.drain] ?? "cordoned";
}

// Each kind of figures gives a node's shares from 0 to 1, or undefined for what its machine has not reported.
export const figures = {
  claimed: {
    label: "Claimed",
    cpu: (node) => share(node.milliCPU),
    memory: (node) => share(node.memory),
    gpu: (gpu) => gpu.claimed,
  },
  measured: {
    label: "In use",
    partial: true,
    cpu: (node) => node.load,
    memory: ({ memory: { total }, freeMemory }) => (freeMemory == null ? undefined : share({ claimed: Math.max(0, total - freeMemory), total })),
    gpu: (gpu) => gpu.utilization,
  },
};

export function describe(node, { cpu, memory, gpu, label }) {
  const shares = [`CPU ${percent(cpu(node))}`, `memory ${percent(memory(node))}`, node.gpus && `GPUs ${node.gpus.map(gpu).map(percent).join(" ")}`];
  return [node.name, stateOf(node), node.trust, count(node.tasks, "task"), `${label.toLowerCase()}: ${shares.filter(Boolean).join(", ")}`].join(" · ");
}
