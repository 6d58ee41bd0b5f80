<?xml version="1.0"?>
<!-- A made-up arm of six joints, with a parallel gripper. It gives no masses, so they are estimated from its shapes. -->
<robot name="desk_arm">
  <material name="orange"><color rgba="0.9 0.5 0.15 1"/></material>
  <material name="dark"><color rgba="0.2 0.2 0.23 1"/></material>
  <link name="base">
    <visual><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.07" length="0.06"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.07" length="0.06"/></geometry></collision>
  </link>
  <link name="turret">
    <visual><origin xyz="0 0 0.065"/><geometry><cylinder radius="0.045" length="0.13"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0 0.065"/><geometry><cylinder radius="0.045" length="0.13"/></geometry></collision>
  </link>
  <link name="upper_arm">
    <visual><origin xyz="0 0 0.2"/><geometry><box size="0.05 0.05 0.3"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0 0.2"/><geometry><box size="0.05 0.05 0.3"/></geometry></collision>
  </link>
  <link name="forearm">
    <visual><origin xyz="0 0 0.155"/><geometry><box size="0.04 0.04 0.27"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0 0.155"/><geometry><box size="0.04 0.04 0.27"/></geometry></collision>
  </link>
  <link name="cuff">
    <visual><origin xyz="0 0 0.025"/><geometry><cylinder radius="0.022" length="0.05"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.025"/><geometry><cylinder radius="0.022" length="0.05"/></geometry></collision>
  </link>
  <link name="wrist">
    <visual><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.02" length="0.04"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0 0.03"/><geometry><cylinder radius="0.02" length="0.04"/></geometry></collision>
  </link>
  <link name="palm">
    <visual><origin xyz="0 0 0.015"/><geometry><box size="0.04 0.1 0.03"/></geometry><material name="dark"/></visual>
    <collision><origin xyz="0 0 0.015"/><geometry><box size="0.04 0.1 0.03"/></geometry></collision>
  </link>
  <link name="left">
    <visual><origin xyz="0 0.005 0.03"/><geometry><box size="0.02 0.01 0.06"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 0.005 0.03"/><geometry><box size="0.02 0.01 0.06"/></geometry></collision>
  </link>
  <link name="right">
    <visual><origin xyz="0 -0.005 0.03"/><geometry><box size="0.02 0.01 0.06"/></geometry><material name="orange"/></visual>
    <collision><origin xyz="0 -0.005 0.03"/><geometry><box size="0.02 0.01 0.06"/></geometry></collision>
  </link>
  <joint name="pan" type="continuous">
    <parent link="base"/><child link="turret"/><origin xyz="0 0 0.06"/><axis xyz="0 0 1"/>
    <limit effort="40" velocity="3"/>
  </joint>
  <joint name="shoulder" type="revolute">
    <parent link="turret"/><child link="upper_arm"/><origin xyz="0 0 0.13"/><axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="40" velocity="3"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/><child link="forearm"/><origin xyz="0 0 0.36"/><axis xyz="0 1 0"/>
    <limit lower="-2.6" upper="2.6" effort="25" velocity="3"/>
  </joint>
  <joint name="twist" type="revolute">
    <parent link="forearm"/><child link="cuff"/><origin xyz="0 0 0.29"/><axis xyz="0 0 1"/>
    <limit lower="-3" upper="3" effort="8" velocity="3"/>
  </joint>
  <joint name="pitch" type="revolute">
    <parent link="cuff"/><child link="wrist"/><origin xyz="0 0 0.07"/><axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="8" velocity="3"/>
  </joint>
  <joint name="roll" type="continuous">
    <parent link="wrist"/><child link="palm"/><origin xyz="0 0 0.05"/><axis xyz="0 0 1"/>
    <limit effort="5" velocity="3"/>
  </joint>
  <joint name="left_slide" type="prismatic">
    <parent link="palm"/><child link="left"/><origin xyz="0 0 0.03"/><axis xyz="0 1 0"/>
    <limit lower="0" upper="0.04" effort="40" velocity="0.2"/>
  </joint>
  <joint name="right_slide" type="prismatic">
    <parent link="palm"/><child link="right"/><origin xyz="0 0 0.03"/><axis xyz="0 1 0"/>
    <limit lower="-0.04" upper="0" effort="40" velocity="0.2"/><mimic joint="left_slide" multiplier="-1"/>
  </joint>
</robot>
