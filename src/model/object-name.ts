export interface ObjectName {
  namespace: string;
  name: string;
}

export function nameOf({ namespace, name }: ObjectName): string {
  return `${namespace}/${name}`;
}
