agent:
  chain:
    interval: 0.1
  optimizer:
    goal: [0, 0, 0, 0]  # knows: upright, at rest, in the middle of the track
    deadline: 1.95  # knows: 10 s up, of 12, leaves 2 s for the swing
    tolerance: [null, null, 0.75, null]  # knows: "up" is within pi/4
    limit: [2.2, null, null, null]  # knows: the track ends at 2.4 m
    catch_weight: 0.25
