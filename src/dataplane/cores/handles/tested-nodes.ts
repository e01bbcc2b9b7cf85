/** Add a major version once test/dataplane passes on it. */
const TESTED_NODES = [20, 22, 24, 25, 26];

/** A wrong call into a handle can abort the process, which no self-test would survive. */
export function requireTestedNode(version = process.versions.node): void {
  if (!TESTED_NODES.includes(Number.parseInt(version, 10))) {
    throw new Error(`it is used only on Node ${TESTED_NODES.join(', ')}`);
  }
}
