# The Adult census extract (Becker and Kohavi, 1996, doi:10.24432/C5XW20), as a k-anonymous view.
#
# The data is not included. This expects the edition that comes with the ARX anonymization tool: 30,162 rows
# of nine columns, separated by `;`. Put a copy of this file in a folder with
#
#   adult.csv
#   hierarchies/adult_hierarchy_*.csv
#
# and run `privsql publish adult.yaml`.
version: 1
state: adult.privsql

analysts:
  alice:
    budget: {epsilon: 0}           # a view is free, and nothing here is noised

tables:
  adult:
    file: adult.csv
    protection: anonymize
    unit: row
    k: 10
    l: 2
    columns:
      age: {kind: quasi}           # a number needs no hierarchy
      sex: {kind: quasi, hierarchy: hierarchies/adult_hierarchy_sex.csv}
      race: {kind: quasi, hierarchy: hierarchies/adult_hierarchy_race.csv}
      marital-status: {kind: quasi, hierarchy: hierarchies/adult_hierarchy_marital-status.csv}
      education: {kind: quasi, hierarchy: hierarchies/adult_hierarchy_education.csv}
      native-country: {kind: quasi, hierarchy: hierarchies/adult_hierarchy_native-country.csv}
      workclass: {kind: quasi, hierarchy: hierarchies/adult_hierarchy_workclass.csv}
      occupation: {kind: quasi, hierarchy: hierarchies/adult_hierarchy_occupation.csv}
      salary-class: {kind: sensitive}
